"""How much work each search may do."""

# The catalogue
BEAMS = (4, 3, 1)  # partial explanations that each round extends by one mistake
EXTENSIONS = 3  # mistakes added to each of those, apart from any that tie with the best
VAIN_SEARCHES = 3  # in one family of sites; after that, only known explanations are tried
GROUPED_WEIGHTS = 5  # differences in a module's weights, among which any group may cancel
GRID_POINTS = 13  # at which a parameter is tried before it is fitted
FITTED_COLUMNS = 1024  # of a wide output, such as the logits
ROWS_AT_THE_HEAD = 16  # to each side of a fault in logits that were stored only as projections
