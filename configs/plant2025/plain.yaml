# The plain recipe: the whole photo, with no tiles and no other visits. `predict --config plain` takes any model.
grids: 1
temperature: 1
jpeg_quality: 0
visits: 0
