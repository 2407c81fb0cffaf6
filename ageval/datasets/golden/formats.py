"""Reading a file by its extension, for golden sets and for files of labels alike."""

from ageval.core.errors import AgevalError
from ageval.datasets.golden.csv_files import read_csv
from ageval.datasets.golden.documents import IsRecord, Records, read_json, read_jsonl
from ageval.datasets.golden.source import Source
from ageval.datasets.golden.tables import Table, Wanted


def read_file(source: Source, wanted: Wanted, is_record: IsRecord) -> Table | Records:
    """`wanted` finds a table's header, and `is_record` tells a lone record from a wrapper."""
    match source.path.suffix.lower():
        case ".jsonl" | ".ndjson":
            return read_jsonl(source)
        case ".json":
            return read_json(source, is_record)
        case ".yaml" | ".yml":
            from ageval.datasets.golden.yaml_files import read_yaml

            return read_yaml(source, is_record)
        case ".csv" | ".tsv":
            return read_csv(source, wanted)
        case ".xlsx":
            from ageval.datasets.golden.workbooks import read_xlsx

            return read_xlsx(source, wanted)
    raise AgevalError(
        f"{source.path} is in no format that ageval reads. "
        "Save it as .jsonl, .json, .yaml, .csv, .tsv or .xlsx."
    )
