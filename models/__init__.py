"""Model files: loading, saving and freezing GraphDefs, MetaGraphs, SavedModels and checkpoints."""
