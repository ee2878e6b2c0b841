"""What a run did to differentiated numbers, and the sweeps over that. Nothing here knows of Python's protocols."""
