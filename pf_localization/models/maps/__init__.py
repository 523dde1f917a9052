"""Maps as the sensor models query them."""
