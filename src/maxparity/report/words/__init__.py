"""The sentences for each claim and observation, in one file for each family of evidence.

They are imported here, which registers them.
"""

from maxparity.report.words import catalogue as catalogue
from maxparity.report.words import checks as checks
from maxparity.report.words import coverage as coverage
from maxparity.report.words import decoding as decoding
from maxparity.report.words import edits as edits
from maxparity.report.words import embeddings as embeddings
from maxparity.report.words import kernels as kernels
from maxparity.report.words import operations as operations
from maxparity.report.words import server as server
from maxparity.report.words import serving as serving
from maxparity.report.words import traced as traced
from maxparity.report.words import unused_weights as unused_weights
from maxparity.report.words import weights as weights
