"""The sentences for each claim and observation, in one file for each family of evidence.

They are imported here, which registers them.
"""

from maxparity.report.words import catalogue as catalogue
from maxparity.report.words import operations as operations
from maxparity.report.words import traced as traced
