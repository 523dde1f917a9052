"""The survey: positions of beacons or landmarks from one drive."""
