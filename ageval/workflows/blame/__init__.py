"""`ageval blame`: finding the edit that broke a case, by running mixes of the two versions."""
