"""Moving running work. `machine` decides, and each method reads its facts and carries out its acts."""
