import pytest

from tests.support.processes import start_python, wait_for_exit


@pytest.mark.slow
def test_a_child_process_that_inherits_the_quiet_log_level_imports_tensorflow_silently():
    script = "from capsnet.backend.startup import import_tensorflow; import_tensorflow()"
    assert wait_for_exit(start_python(script, TF_CPP_MIN_LOG_LEVEL="3")) == ""
