from tests.tables.conftest import one_thread as one_thread
from tests.tables.conftest import small_pieces as small_pieces
