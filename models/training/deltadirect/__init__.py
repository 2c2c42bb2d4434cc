"""DeltaDirect (arXiv 2605.22823): fine-tunes a Video-LLM to say which way things move, and diagnoses why it fails."""
