# The plain recipe: the likeliest of the topics and a few background prompts in each picture, with gaps bridged.
method: plain
