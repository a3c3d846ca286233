"""Converting a reader's `RawDataset` to a `Dataset`: one shape, one dtype, one list of classes."""
