"""From one case to another: resized, simplified, or made to be called beside it."""
