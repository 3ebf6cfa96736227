"""The checks of `moorage doctor`. They only look, and each finding of trouble says how to mend it."""
