"""The 2D lidar model: scans matched against an occupancy map."""
