"""The smoothed trajectory of a replay, as files."""

from pathlib import Path

from pf_localization.localizer import Localizer
from pf_localization.localizer.outputs import Estimate, UpdateRecord
from pf_localization.offline import results
from pf_localization.offline.job import OpenJob
from pf_localization.offline.smoothing.smoother import Smoother
from pf_localization.offline.staging import InputFiles


class SmoothedOutput:
    """An `Observer` that writes smoothed.csv and smoothed.tum."""

    def create_localizer(self, job: OpenJob) -> Localizer:
        """Return the localizer of `job`, whose updates the smoother receives."""
        localizer = job.create_localizer(on_update=self._record_update)
        self._smoother = Smoother(localizer)
        return localizer

    def on_start(self, output_directory: Path, inputs: InputFiles) -> None:
        for name in results.SMOOTHED_FILES:
            results.check_result_file(inputs, output_directory / name)

    def on_row(self, estimate: Estimate, localizer: Localizer) -> None:
        self._smoother.record_row(estimate)

    def on_update(self, estimate: Estimate, localizer: Localizer) -> None:
        """Do nothing: the smoother has received the update."""

    def on_finish(
        self,
        staging_directory: Path,
        summary: results.Summary,
        localizer: Localizer,
        comparison: object,
    ) -> None:
        """Write one row for each of estimates.csv."""
        estimates = self._smoother.smooth_rows()
        with (
            (staging_directory / results.ESTIMATES_FILE).open(encoding="ascii") as filtered,
            results.open_estimate_writer(staging_directory, *results.SMOOTHED_FILES) as writer,
        ):
            next(filtered)
            for line in filtered:
                stamp, x, _ = line.split(",", 2)
                if x == "nan":
                    writer.write_row(int(stamp.replace(".", "")), None)
                else:
                    estimate = next(estimates)
                    writer.write_row(estimate.stamp, estimate)

    def _record_update(self, record: UpdateRecord) -> None:
        self._smoother.record_update(record)
