"""DeltaDirect (arXiv 2605.22823): tunes a Video-LLM to say which way things move, and shows why it could not."""
