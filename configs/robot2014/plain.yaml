# The plain recipe: logistic regression on the class token of the photo.
method: plain
inputs: photo
