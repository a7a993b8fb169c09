"""Counts the wrong results of MAX's bfloat16 matmul on a GPU, for few rows.

python -m benchmarks.gpu.matmul
"""

import torch
from max.driver import CPU, Accelerator, Buffer
from max.dtype import DType
from max.engine import InferenceSession
from max.graph import DeviceRef, Graph, TensorType

WEIGHTS = [(512, 256), (256, 256), (960, 576), (4096, 4096)]
ROWS, TURNS, LIMIT = (2, 5, 8, 16, 33, 48, 64), 20, 0.02


def main():
    gpu, shapes = Accelerator(), [s for n, k in WEIGHTS for s in (["rows", k], [n, k])]
    types = [TensorType(DType.bfloat16, shape, DeviceRef.GPU()) for shape in shapes]
    with Graph("products", input_types=types) as graph:
        graph.output(*(x @ w.T for x, w in zip(graph.inputs[::2], graph.inputs[1::2], strict=True)))
    model = InferenceSession(devices=[gpu]).load(graph)
    print(f"Wrong results of {TURNS}, for weights of {WEIGHTS}")
    for rows in ROWS:
        pairs = [
            (torch.randn(rows, k).bfloat16(), torch.randn(n, k).bfloat16()) for n, k in WEIGHTS
        ]
        given = [Buffer.from_dlpack(x).to(gpu) for pair in pairs for x in pair]
        expected, wrong = [x.float() @ w.float().T for x, w in pairs], [0] * len(pairs)
        for _ in range(TURNS):
            results = [result.to(CPU()) for result in model.execute(*given)]
            gpu.synchronize()
            for at, right in enumerate(expected):
                error = (torch.from_dlpack(results[at]).float() - right).norm() / right.norm()
                wrong[at] += not error <= LIMIT
        print(f"{rows} rows: {wrong}")


if __name__ == "__main__":
    main()
