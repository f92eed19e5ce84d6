# An approximation of the campaign's own baseline: histograms and chi-square SVMs.
method: svm
pretrained: false
