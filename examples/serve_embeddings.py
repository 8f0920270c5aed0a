"""Serve the published all-MiniLM-L6-v2 sentence embeddings over HTTP, for any batch and length.

Export the model once, which needs TensorFlow. Serving needs only opweave[native] and tokenizers:

    python benchmarks/make_traffic_models.py exported minilm
    python examples/serve_embeddings.py exported/minilm/saved_model
    curl localhost:8000 --data '["a short query", "a rather longer passage of text"]'
"""

import argparse
import json
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

import opweave as ow

MAX_BYTES, MAX_TEXTS, MAX_TOKENS = 1 << 20, 64, 256


def as_inputs(rows):
    """Pad lists of token ids to the longest among them, and no further."""
    ids = np.zeros((len(rows), max(map(len, rows))), np.int32)
    mask = np.zeros_like(ids)
    for position, row in enumerate(rows):
        ids[position, : len(row)], mask[position, : len(row)] = row, 1
    return {"input_ids": ids, "attention_mask": mask}


def make_server(folder, tokenize, port):
    """`tokenize` turns a text into a list of ids."""
    signature = ow.load(folder).signatures["serving_default"]
    # One compilation, from any example, serves every shape. Without it, numpy answers at first.
    signature.warm_up(**as_inputs([tokenize("an example"), tokenize("of a request")]))

    class Handler(BaseHTTPRequestHandler):
        """Each request has a thread, and all call the one signature."""

        def do_POST(self):
            try:
                inputs = as_inputs([tokenize(text) for text in self.read_texts()])
                status, answer = HTTPStatus.OK, signature(**inputs)["embedding"].tolist()
            except (ValueError, ow.InvalidArgumentError) as error:
                status, answer = HTTPStatus.BAD_REQUEST, {"error": str(error)}
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def read_texts(self):
            size = int(self.headers.get("Content-Length", 0))
            if not 0 < size <= MAX_BYTES:
                raise ValueError(f"send from 1 to {MAX_BYTES} bytes")
            texts = json.loads(self.rfile.read(size))
            is_list = isinstance(texts, list) and 0 < len(texts) <= MAX_TEXTS
            if not (is_list and all(isinstance(text, str) for text in texts)):
                raise ValueError(f"send a JSON list of 1 to {MAX_TEXTS} strings")
            return [text.encode(errors="replace").decode() for text in texts]  # No lone surrogates.

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


def main():
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description="Serve sentence embeddings on localhost.")
    parser.add_argument("folder", help="the SavedModel")
    parser.add_argument("--port", type=int, default=8000)
    args = parser.parse_args()
    tokenizer = Tokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    with make_server(args.folder, lambda text: tokenizer.encode(text).ids, args.port) as server:
        print(f"serving on port {server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
