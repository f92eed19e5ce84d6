# The plain recipe for photos: each gallery's best supported lag against the reference. It always answers.
method: plain
