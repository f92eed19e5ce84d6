# The plain recipe: the pictures whose calibrated cosine with the topic is above 0.5, with gaps bridged.
method: plain
