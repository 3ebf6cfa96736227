"""Reading a file of sacct's output, as Slurm wrote it or as a spreadsheet saved it."""
