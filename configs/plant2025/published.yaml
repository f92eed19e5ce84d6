# The recipe of DS@GT (dsgt-arc/plantclef-2026), for `predict`. They report 0.401 on the public board, with the
# organisers' checkpoint and their own list of species. Give a list with --only.
grids: 4,5,6
tiling: square
jpeg_quality: 85
temperature: 1.5
pool: all
visits: 0.95
visit_pool: max
threshold: 0.1
top: 10
