"""Publishes a run's best policy as the next version: DEST/1, DEST/2 and so on, as TensorFlow Serving expects."""

from tfrl.cli.arguments import Parser, add_agent_argument
from tfrl.cli.startup import start_tensorflow
from tfrl.saving.info import SUFFIXES


def run(arguments: list[str]) -> None:
    parser = Parser("tfrl export", __doc__)
    parser.add_argument(
        "run", metavar="RUN", help="a run's folder, a checkpoint for its latest policy, or a SavedModel"
    )
    parser.add_argument("destination", metavar="DEST", help="the folder of versions, or a new .tflite or .onnx file")
    parser.add_argument("--format", choices=SUFFIXES, help="[by DEST's suffix, else savedmodel]")
    add_agent_argument(parser)
    options = parser.parse(arguments)
    start_tensorflow()
    from tfrl.runs.publishing import publish

    print(f"Wrote {publish(options.run, options.destination, options.format, options.agent)}")
