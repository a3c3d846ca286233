"""One module per command. Each defines `COMMAND`, which `cli.program` lists."""
