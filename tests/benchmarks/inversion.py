"""Times ACKTR's updates on Pong with the default network, whose dense layer has 7,744 inputs."""

import statistics
import tempfile

import dopa

if __name__ == "__main__":
    bindings = "NatureCNN.padding = 'SAME'", "NatureCNN.last_filters = 64"
    dopa.configure("acktr.gin", [*bindings, "ACKTRAgent.inversion_period = 3"])
    with tempfile.TemporaryDirectory() as folder:
        runner = dopa.Runner(folder, training_steps=640, evaluation_steps=0, num_iterations=7)
        seconds = [640 / line["train_steps_per_second"] for line in runner.iterations()]
    with_one, without = (statistics.fmean(seconds[x] for x in at) for at in ((3, 6), (4, 5)))
    print(f"An update and its acting: {without:.1f} s. An inversion: {with_one - without:.1f} s.")
