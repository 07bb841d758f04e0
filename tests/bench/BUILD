exports_files(["layers.tsv"])
