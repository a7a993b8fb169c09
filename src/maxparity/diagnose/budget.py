"""How much work each search may do."""

# The catalogue
BEAMS = (4, 3, 1)  # partial explanations that each round extends by one mistake
EXTENSIONS = 3  # mistakes added to each of those, apart from any that tie with the best
VAIN_SEARCHES = 3  # in one family of sites; after that, only known explanations are tried
GROUPED_WEIGHTS = 5  # differences in a module's weights, among which any group may cancel
GRID_POINTS = 13  # at which a parameter is tried before it is fitted
FITTED_COLUMNS = 1024  # of a wide output, such as the logits
ROWS_AT_THE_HEAD = 16  # to each side of a fault in logits that were stored only as projections

# The diff of operations
TAPE_BYTES = 4 << 30  # of the candidate's tapes, which lie in the store while the stage runs
DIFFS = 4  # searches for one conclusion. After that, only what they found is tried
RERUNS = 1000  # of the reference's module, in one search
FRONTIERS, FILLINGS = 24, 10  # sets of earlier places, and ways to fill each
SHARED_PLACES, NEAR_FRONTIERS = 12, 4  # that are tried between two divergences in a row
IN_A_ROW = 3  # divergences that one span is split into
LAYOUTS = 12  # that are tried on another probe

# The repairs
REPAIR_TASKS = 4  # conclusions that are searched
REPAIR_WORK = 2e10  # values that the trials of one may read and write
STATED_NUMBERS = 4  # of the config, that one constant is tried with

# The edits. The setting `search_seconds` bounds the search for a first one that mends.
EDIT_TASKS = 4  # conclusions that are searched
TRIAL_TIMES = 8  # as long as the unedited port takes, after which a trial is ended
BETTER_TRIALS, BETTER_SECONDS = 40, 15  # for an edit that is plainer or earlier than the first
FURTHER_PROPOSALS = 150  # that are looked at after a first edit that is far-fetched
BETTER_DISTANCE = 2.5  # from the first, within which those lie
PROOFS = 4  # edits of one fault that are put to the proof
CRASHES = 3  # of MAX, after which a search is given up
