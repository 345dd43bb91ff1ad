"""A 30 FPS H.264 camera on loopback, speaking RTSP with a password."""

import base64
import itertools
import socketserver
import struct
import threading
import time
from contextlib import suppress
from types import SimpleNamespace

import av
import numpy as np

PASSWORD = "hunter2"
SDP = "v=0\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"


class Session(socketserver.StreamRequestHandler):
    def handle(self):
        login = base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
        while lines := list(itertools.takewhile(str.strip, map(bytes.decode, self.rfile))):
            method = lines[0].split()[0]
            number = next(line for line in lines if line.startswith("CSeq"))
            if not any(login in line for line in lines):
                self.reply(f'401 Unauthorized\r\n{number}WWW-Authenticate: Basic realm="c"\r\n\r\n')
                continue
            rest = {
                "DESCRIBE": f"Content-Length: {len(SDP)}\r\n\r\n{SDP}",
                "SETUP": "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n\r\n",
            }.get(method, "\r\n")
            self.reply(f"200 OK\r\n{number}Session: 1\r\n{rest}")
            if method == "PLAY":
                with suppress(OSError, av.FFmpegError):
                    self.play()
                return

    def reply(self, text):
        self.wfile.write(f"RTSP/1.0 {text}".encode())

    def send(self, packet):
        is_control = 200 <= packet[1] <= 204
        with suppress(OSError):
            self.wfile.write(struct.pack(">cBH", b"$", is_control, len(packet)) + packet)

    def play(self):
        """Each frame's brightness is its number, so a reader can tell how old it is."""
        server, sink = self.server, SimpleNamespace(write=self.send)
        with av.open(
            sink, "w", "rtp", buffer_size=1400, options={"rtpflags": "skip_rtcp"}
        ) as output:
            stream = output.add_stream("libx264", 30, options={"tune": "zerolatency", "qp": "1"})
            stream.codec_context.width, stream.codec_context.height = 64, 48
            for pts in range(server.frames_per_session):
                if server.stopped.is_set():
                    return
                server.sent += 1
                frame = av.VideoFrame.from_ndarray(
                    np.full((48, 64, 3), server.sent, np.uint8), "bgr24"
                )
                frame.pts = pts
                output.mux(stream.encode(frame))
                time.sleep(1 / 30)


class Camera(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, frames_per_session=250):
        super().__init__(("127.0.0.1", 0), Session)
        self.frames_per_session, self.sent, self.stopped = frames_per_session, 0, threading.Event()
        self.url = f"rtsp://admin:{PASSWORD}@127.0.0.1:{self.server_address[1]}/live"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.stopped.set()
        self.shutdown()
        self.server_close()
