"""The robustness and the truth of a formula on signals, evenly sampled or not."""
