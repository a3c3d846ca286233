from capsnet import Config
from capsnet.runs.naming import get_default_run_name


def get_name(**settings):
    return get_default_run_name(Config(**settings))


def test_the_name_holds_the_non_default_settings_that_change_the_result():
    assert get_name(dataset="Fashion_MNIST", epoch=2, flip=True) == "fashion-mnist-capsnet"
    assert get_name(iter_routing=3, seed=1, bits=4) == "mnist-capsnet-seed=1-bits=4"
    assert get_name(preset="paper", batch_size=64) == "mnist-capsnet-paper-batch_size=64"
    assert get_name(model="matrix", filters=64) == "mnist-matrix"


def test_the_name_cannot_leave_the_log_directory():
    name = get_name(dataset="../my cats/", label_column="a/../b")
    assert name == "my_cats-capsnet-label_column=a_.._b"


def test_long_names_fit_the_file_system_and_stay_distinct():
    names = {get_name(label_column="é" * 300 + suffix) for suffix in "ab"}
    assert len(names) == 2 and all(len(name.encode()) < 255 for name in names)
