"""Serves the plan that export.py wrote: POST a JSON list of sentences, and get their vectors."""

import argparse
import json
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
from tokenizers import Tokenizer

import cg_mlir

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("plan")
parser.add_argument("--tokenizer", default="sentence-transformers/all-MiniLM-L6-v2")
parser.add_argument("--port", type=int, default=8000, help="0 takes any that is free")
arguments = parser.parse_args()

plan, tokenizer = cg_mlir.load(arguments.plan), Tokenizer.from_pretrained(arguments.tokenizer)
tokenizer.enable_padding()
tokenizer.enable_truncation(plan["main"].sizes["length"][-1])


def embed(sentences: object) -> list[list[float]]:
    if not (isinstance(sentences, list) and sentences and {*map(type, sentences)} == {str}):
        raise ValueError("the request must be a JSON list of sentences")
    encoded = tokenizer.encode_batch(sentences)
    tokens, mask = [each.ids for each in encoded], [each.attention_mask for each in encoded]
    return plan(np.array(tokens), np.array(mask)).tolist()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        try:
            request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, answer = HTTPStatus.OK, json.dumps(embed(json.loads(request)))
        except (ValueError, cg_mlir.Error) as error:
            status, answer = HTTPStatus.BAD_REQUEST, json.dumps({"error": str(error)})
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(answer.encode())


with HTTPServer(("127.0.0.1", arguments.port), Handler) as server:
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
