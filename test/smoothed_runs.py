"""Filter and smooth a simulated drive, and compare both with the ground truth."""

from support import create_run

from pf_localization.localizer import Localizer
from pf_localization.models.records import InitialPose
from pf_localization.offline.smoothing.smoother import Smoother


def smooth_drive(drive, settings=None, *, has_start=True, sensors=(), records=None, world=None):
    """Return the filter's and the smoother's `Run`, with one row per odometry stamp."""

    def record_update(update):
        smoother.record_update(update)

    def record_row():
        if estimate := localizer.estimate():
            filtered.append(estimate)
            smoother.record_row(estimate)

    localizer = Localizer(
        {"random_seed": 1, **(settings or {})},
        beacons=drive.beacons,
        landmarks=drive.landmarks,
        sensors=sensors,
        on_update=record_update,
    )
    smoother, filtered, recorded_stamp = Smoother(localizer), [], None
    if world := world or drive.map:
        localizer.feed(world)
    if has_start:
        localizer.feed(InitialPose(0, drive.route.start))
    for record in drive if records is None else records:
        stamp = localizer.odometry_stamp
        if stamp != recorded_stamp and getattr(record, "stamp", stamp) != stamp:
            record_row()
            recorded_stamp = stamp
        localizer.feed(record)
    record_row()
    return [create_run(drive, localizer, rows) for rows in (filtered, list(smoother.smooth_rows()))]
