# The plain recipe: logistic regression on the class token, and UK below a probability of 0.5.
method: plain
