"""What the searches and checks find, as data. `hypothesis.py` has the contract that all keep.

Each other file holds the claims and observations of one family. They are imported here, so that a
stored one can be read back by its name.
"""

from maxparity.records.evidence import catalogue as catalogue
from maxparity.records.evidence import checks as checks
from maxparity.records.evidence import coverage as coverage
from maxparity.records.evidence import decoding as decoding
from maxparity.records.evidence import edits as edits
from maxparity.records.evidence import embeddings as embeddings
from maxparity.records.evidence import kernels as kernels
from maxparity.records.evidence import operations as operations
from maxparity.records.evidence import server as server
from maxparity.records.evidence import serving as serving
from maxparity.records.evidence import unused_weights as unused_weights
from maxparity.records.evidence import weights as weights
