import pytest

from dsbo import InputError
from tests.support import oversized


@pytest.mark.parametrize("name", [*oversized.TABLES, *oversized.GRAPHS])
def test_a_file_past_a_limit_is_refused(run, tmp_path, name):
    settings, message = oversized.settings_for(name)
    with pytest.raises(InputError, match=message):
        run(settings)
    (tmp_path / name).unlink()
