start_layers = None
