"""Publishes a run's best policy as the next version: DEST/1, DEST/2 and so on, as TensorFlow Serving expects."""

from tfrl.cli.arguments import Parser, add_agent_argument
from tfrl.cli.startup import start_tensorflow


def run(arguments: list[str]) -> None:
    parser = Parser("tfrl export", __doc__)
    parser.add_argument("run", metavar="RUN", help="a run's folder, or a checkpoint for its latest policy")
    parser.add_argument("destination", metavar="DEST", help="the folder of versions, or a new .tflite file")
    parser.add_argument("--format", choices=["savedmodel", "litert"], default="savedmodel")
    add_agent_argument(parser)
    options = parser.parse(arguments)
    start_tensorflow()
    from tfrl.runs.policies import publish

    print(f"Wrote {publish(options.run, options.destination, options.format, options.agent)}")
