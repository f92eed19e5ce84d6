# The plain recipe: logistic regression on the class token of the whole photo. It shares its cache with `default`.
method: plain
