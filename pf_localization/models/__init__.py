"""The robot's models: geometry, maps, motion, and one measurement model per sensor."""
