"""Reading rows into the frozen values that the pure cores take. Nothing here writes."""
