# The plain recipe: logistic regression on the class token, and the product of an observation's photos.
method: plain
layers: 1
lda: false
