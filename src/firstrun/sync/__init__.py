"""Puts recordings on one timeline, for `sem2015` and `align`. Nothing here loads torch.

The way from files to starts, in the order in which to read it:

    recordings    reads each file through the cache, and runs the searches
    bands         turns a sound into a slow series of band energies
    correlation   cross-correlates those series, for a rough lag between every two files
    refinement    makes a rough lag exact, and measures the drift, by GCC-PHAT
    lines         scores a lag in every window of the overlap
    overlap       finds the best path through the lags, and so the gaps
    cues          describes that path, to tell one moment from a repeat
    probing       looks for lags that hold for only a few seconds
    sound         runs the steps from `correlation` to `probing`, and makes links of the results
    motion        makes links between the videos that sound leaves apart
    matching      defines a link, and the odds that it is real
    consensus     finds the positions that most of the evidence agrees on
    timeline      gives each file its start, drift and confidence
    align         is the command; `editing` writes its result for a video editor

The constants of the method are in `method`. These words mean the same in every file:

    lag     How long after the first recording's start the second one starts. What happens at time
            t of the second happens at t + lag of the first. It is negative if the second started
            earlier.
    drift   How much faster the second recorder's clock runs: it holds 1 + drift seconds for each
            second of the first. A positive drift makes the lag shrink as time passes.
    gap     Time that is missing from a file, after a pause or dropped samples.
    z       A z-score: a correlation in units of its standard deviation between unrelated signals.
    odds    Log-odds.

Times are in frames (62.5 a second for sound) in the coarse search, in samples (8,000 a second)
from the refinement on, and in seconds once they are in a `Link`.
"""
