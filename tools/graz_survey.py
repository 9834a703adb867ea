"""Convert the published Graz measurements to a firstpath survey.

    python tools/graz_survey.py meta_University.csv graz.csv

The measurements are by Stocker, Gallacher, Boano and Römer, TU Graz (doi:10.1145/3458473.3458820), as
republished by Fontaine et al. (doi:10.1109/JIOT.2023.3299319). meta_University.csv is in the GitHub
repository JaronFontaine/UWB-dataset-from-an-office-industrial-and-university-environment.
"""

import argparse
from pathlib import Path

import polars as pl

from firstpath.io.tables.write import write_table

COLUMN_NAMES = {
    "msid": "link",
    "env": "rooms",
    "rng": "range_m",
    "real_rng": "true_range_m",
    "condition": "nlos",
    "rssi": "rx_power_dbm",
    "fp_power": "fp_power_dbm",
    "fp_amp1": "fp_amp1",
    "fp_amp2": "fp_amp2",
    "fp_amp3": "fp_amp3",
    "std_noise": "noise_std",
    "pacc_cnt": "preamble_count",
}


def convert_survey(published_path: Path, survey_path: Path) -> int:
    """Write the survey, and return its row count."""
    table = pl.read_csv(published_path, columns=list(COLUMN_NAMES), infer_schema=False, glob=False)
    table = table.select(list(COLUMN_NAMES)).rename(COLUMN_NAMES)
    table = table.with_columns(pl.col("nlos").replace_strict({"los": 0, "nlos": 1}))
    write_table(table.to_dict(), survey_path)
    return len(table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("published", type=Path, help="meta_University.csv")
    parser.add_argument("survey", type=Path, help="the survey to write")
    arguments = parser.parse_args()
    try:
        print(
            f"Wrote {convert_survey(arguments.published, arguments.survey):,} ranges to {arguments.survey}."
        )
    except (OSError, pl.exceptions.PolarsError) as error:
        parser.error(str(error).splitlines()[0])
