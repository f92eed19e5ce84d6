"""The constants of synchronisation, for `sem2015` and `align`.

Only OVERLAP_WEIGHTS and BEEP_WEIGHTS were fitted. The others were chosen with the practice events in view.
"""

import numpy as np

# The coarse search: band energies, in samples at 8 kHz, correlated in pieces.
HOP, WINDOW, BANDS = 128, 512, 24
PIECE_SECONDS, MIN_OVERLAP = 185, 1.2
MIN_Z, CLEAR_Z = 3.3, 8.0
PEAKS, MAX_PEAKS = (
    3,
    32,
)  # More than a few are followed only while they stay clear, as in looped music.
ENOUGH_LINKS, MAX_FAILURES = (
    8,
    8,
)  # These keep the number of GCC-PHAT refinements linear in the files.

# The refinement, by GCC-PHAT (Knapp and Carter 1976).
REACH = 1000  # Samples searched to each side.
MAX_DRIFT = 1000e-6
FIT_WINDOWS, FIRST_STRETCH_SECONDS, AGREEING_Z = 24, 90, 3.0

# Following a match along its overlap.
MAX_RIVALS, MAX_LINES = (
    6,
    64,
)  # Lags from the coarse search; and with those that dropped samples add.
SPARSE_WINDOWS = (
    32  # A first pass looks at this many, and a second at all if they do not all agree.
)
PROBE_SECONDS, PROBE_LAGS = 3.0, 6  # The search for lags that hold only briefly.
FEW_PROBES, MAX_PROBES = (
    4,
    40,
)  # Where a match agrees throughout, the many follow only if the few find a better lag.
SELF_WINDOWS = 10  # Those in which a recording is compared with itself.
CLEAR_LEAD = 0.15  # The log of the ratio of strengths at which one line clearly beats another.
MIN_GAP = 0.015  # Seconds. A smaller step is another talker, or a microphone that moved.
AGREEING_SHARE = 0.2  # Of a match's best windows' strength, which a window needs in order to agree.
AUDIBLE_SHARE = (
    0.1  # Of a recording's usual power, below which a window says nothing against a match.
)
MIN_UNEXPLAINED = (
    0.02  # Of the loudness: what two rooms and microphones leave, even at the true lag.
)
STEP_Z, GAP_COST = (
    6.0,
    1.2,
)  # What a lag needs to be tried as a step; and a gap's price, in agreeing windows.

# Is there a match? A row for each kind: a constant, then a weight for each cue. `train` adjusts these.
#   sound    log of the coarse z-score, log of the fine z-score, share of windows that agree, whether a drift was fitted
#   motion   log of the z-score, correlation, share of parts that agree, log lead over rivals
#   picture  cosine, how far it stands out for both photos, closeness by GPS, distance by GPS
MATCH_WEIGHTS = np.array(
    [
        [-24.0, 3.5, 9.0, 4.0, 0.5],
        [-22.0, 10.0, 4.0, 2.0, 6.0],
        [-10.0, 15.0, 0.2, 1.0, -4.0],
    ],
    np.float32,
)
SURE = 12.0  # No single match counts for more.
# Is a match of sound one moment, and not a repeat or a shared jingle? A constant, then a weight for each of
# `OverlapCues`. Fitted by `benchmarks/troubles.py --fit`, on events of other seeds than those that it scores.
OVERLAP_WEIGHTS = (-14.24, 6.0, 3.29, 0.94, 1.42, -1.55, 2.6, 2.08, 0.0, 0.0)
# Claps and beeps repeat themselves, and still prove a moment if one lag alone explains their loudness. This second
# model is fitted on their true matches against all false ones, and the higher odds count.
BEEP_WEIGHTS = (-14.1, 0.0, 3.51, 0.0, 0.0, 0.0, 5.54, 0.0, 2.76, 0.51)

# The solver. Merits and odds are log-odds.
MIN_MERIT, RIVALRY, MAX_SHIFTS = 3.0, 0.7, 200
MIN_MOMENT = 0.0  # A match with lower odds of being one moment has no vote.
SURE_MOMENT = 3.5  # One with higher odds, that agrees throughout, is not searched further.
USUAL_DRIFT, DRIFT_WITHIN_A_DEVICE = (
    300.0,
    2.0,
)  # In ppm. The first is the range that Guggenberger et al. (2015) saw.
STAMP_ODDS, STAMP_REACH, ZONE_ODDS = 6.0, 2.0, 4.0
ZONE_MARGIN = (
    1.0  # By which a guessed zone must beat the next, or the gallery's two clocks stay apart.
)
LINGERING = 30  # People stay at a place about this many times longer than at one view of it.
SAME_VIEW = (
    2.5  # By which a match must be surer to show the same view, and not only the same place.
)

# Pictures and sub-events.
NEIGHBOURS, MIN_COSINE = 24, 0.4
NEAR_METRES, FAR_METRES = 150, 3000
MIN_BREAK, MAX_BREAK = 15.0, 8 * 3600.0  # Seconds.
SAME_SCENE, SAME_SOUND = 0.45, 0.72  # Cosines.
