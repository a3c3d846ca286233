"""Time capsnet: one case beside the reference implementation, or whole tables."""

import argparse

from utils.timing import commands, common, convolutions, gpu, models, readers

# Commands come first, because their peak memory starts at that of this process.
_TABLES = {"commands": commands, "readers": readers, "models": models, "convolutions": convolutions}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wide", nargs="*", choices=_TABLES, help="CPU tables; default: all")
    parser.add_argument("--gpu", action="store_true", help="the GPU table, on KERAS_BACKEND")
    defaults = {"side": 28, "channels": 1, "classes": 10, "batch_size": 128, "rounds": 3}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    for name, value_type in (("model", str), ("routing", str), ("bits", int)):
        parser.add_argument(f"--{name}", type=value_type, help="as for training")
    options = vars(parser.parse_args())
    tables, round_count = options.pop("wide"), options.pop("rounds")

    print(common.describe_machine())
    if options.pop("gpu"):
        gpu.main(round_count)
    elif tables is None:
        flags = {name: options.pop(name) for name in ("model", "routing", "bits")}
        settings = {name: value for name, value in flags.items() if value}
        models.main(
            round_count, [models.Case(**options, settings=settings or {"precision": "float32"})]
        )
    else:
        for name in tables or _TABLES:
            _TABLES[name].main(round_count)


if __name__ == "__main__":
    main()
