"""Audio and video files, through PyAV."""

import heapq
import logging
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import av
from av.container import InputContainer

from erc_stream.config import read_face_bundle
from erc_stream.media.chunker import AudioChunker, Speaker
from erc_stream.records.chunks import AudioChunk, Chunk, EndChunk, VideoChunk
from erc_stream.records.fields import Role, SharedRoles, allows_voice_and_face, find_shared_roles
from erc_stream.sources.input_file import InputFile
from erc_stream.sources.options import ReadOptions
from erc_stream.sources.recordings.pcm_header import open_with_corrected_header
from erc_stream.sources.recordings.truncation import find_truncation
from erc_stream.sources.recordings.video_track import VideoTrack, find_video_stream

MAX_CHANNELS = 32
_MIN_RATE_HZ, _MAX_RATE_HZ = 8_000, 192_000
# Any other rate comes from a damaged header, and resampling from it would take seconds and gigabytes.
_VALID_RATES_HZ = range(1_000, 768_001)
# Containers round their timestamps, so only a larger step is a real gap.
_TIMESTAMP_TOLERANCE_SECONDS = 0.06
# A larger step is a corrupt timestamp, not a silence.
_MAX_GAP_SECONDS = 86_400.0
# How far a container may store one stream ahead of another.
_MAX_INTERLEAVE_SECONDS = 2.0
# Tags after or between an MP3's frames reach the decoder as bad packets.
_MAX_INVALID_MP3_PACKET_COUNT = 3
# FFmpeg gets an open file and no protocols, so a playlist cannot open other files or URLs.
_NO_PROTOCOL_OPTIONS = {"protocol_whitelist": "none"}
# A WAV packet holds about 0.1 s by default, so its overhead exceeds its decoding. A pipe needs short ones.
# FFmpeg probes 32 packets for compressed audio that is labelled as PCM, which takes 0.1 s at this size.
_WAV_FILE_OPTIONS = {"max_size": "32768", "max_probe_packets": "1"}
# Telephone audio with no header, for which FFmpeg would assume 44.1 kHz.
HEADERLESS_FORMAT_OPTIONS = {suffix: {"sample_rate": "8000"} for suffix in (".ul", ".al", ".sw")}
# The files to read in a directory. A file that is named is recognised by its content.
MEDIA_SUFFIXES = {
    *HEADERLESS_FORMAT_OPTIONS,
    *(".wav", ".w64", ".aif", ".aiff", ".aifc", ".au", ".caf", ".sph"),
    *(".flac", ".mp2", ".mp3", ".m4a", ".aac"),
    *(".ogg", ".oga", ".opus", ".spx", ".wma", ".amr", ".gsm", ".g722", ".mka", ".weba", ".webm", ".3gp"),
    *(".mp4", ".m4v", ".mov", ".mkv", ".avi", ".wmv", ".flv", ".mpg", ".mpeg", ".ts", ".ogv"),
}

_MediaChunk = AudioChunk | VideoChunk

_log = logging.getLogger(__name__)


class MediaSource:
    """A recording as a `erc_stream.sources.files.Source`, streamed in constant memory.

    Args:
        input_file: The audio or video file.
        conversation: The conversation's id.
        roles: The channels' roles, in order; or those of two people in a mono recording.
        options: Its `speaker_roles` and `face` apply.
    """

    is_media = True

    def __init__(
        self, input_file: InputFile, conversation: str, roles: Sequence[Role], options: ReadOptions
    ) -> None:
        self._options = options
        self.speakers: list[Speaker] = []
        """Each channel's name and role, once the iteration has begun."""
        self.notices: list[str] = []
        self._input_file, self._conversation, self._roles = input_file, conversation, roles
        self._shared_roles: SharedRoles | None = None
        self._duration: float | None = None
        self._position_seconds: float | None = None
        self._finished = False
        self._error: str | None = None
        self._skipped_streams_reason: str | None = None

    def get_progress(self) -> float | None:
        if self._finished:
            return 1.0
        if self._duration:
            return min((self._position_seconds or 0.0) / self._duration, 1.0)
        return None if self._input_file.size is None or self._position_seconds else 0.0

    def __iter__(self) -> Iterator[Chunk]:
        options = _NO_PROTOCOL_OPTIONS | HEADERLESS_FORMAT_OPTIONS.get(
            self._input_file.path.suffix.lower(), {}
        )
        if self._input_file.size is not None and self._input_file.head[8:12] == b"WAVE":
            options |= _WAV_FILE_OPTIONS
        has_chunks = False
        try:
            with (
                open_with_corrected_header(self._input_file) as file,
                av.open(file, "r", container_options=options) as container,
            ):
                self._duration = (container.duration or 0) / av.time_base
                tracks = self._choose_tracks(container)
                video = self._choose_video(container)
                chunks = self._decode_packets(container, tracks, video)
                for chunk in _sort_by_time(chunks) if len(tracks) > 1 or video else chunks:
                    has_chunks = True
                    if isinstance(chunk, AudioChunk):
                        self._position_seconds = chunk.start
                    yield chunk
        except av.FFmpegError as error:
            self._error = (
                f"is truncated, or not audio or video that FFmpeg reads ({error.strerror}): "
                "copy it again, or convert it to WAV"
            )
        except OSError as error:
            self._error = f"cannot be read ({error.strerror}): check that it is still there"
        self._finished = True
        if has_chunks:
            reason = f"the file {self._error}" if self._error else self._skipped_streams_reason
            yield EndChunk(conversation=self._conversation, incomplete=reason)
        if self._position_seconds is None and self._input_file.size is None:
            self._error = "no audio could be read: name the file instead, as some formats cannot be piped"
        if self._error or self._position_seconds is None:
            raise self._input_file.create_error(
                self._error or "has no sound in its audio track: check the recording"
            )

    def _choose_tracks(self, container: InputContainer) -> dict[int, _AudioTrack]:
        if not container.streams.audio:
            raise self._input_file.create_error(
                "has no audio track: use a recording with sound, or its transcript"
            )
        streams = [
            stream
            for stream in container.streams.audio
            if stream.cctx and stream.cctx.channels and stream.cctx.rate
        ]
        if not streams:
            raise self._input_file.create_error(
                "has audio that is truncated or cannot be decoded: convert it to WAV"
            )
        for rate in (stream.cctx.rate for stream in streams):
            if rate not in _VALID_RATES_HZ:
                raise self._input_file.create_error(
                    f"declares a sample rate of {rate:,} Hz: copy or export it again"
                )
        # Mono streams are one speaker each. Other streams may be alternatives, such as dubs, or speakers.
        if any(stream.cctx.channels > 1 for stream in streams):
            streams, cause = streams[:1], "not all are mono"
        else:
            cause = "the others cannot be decoded"
        if len(streams) < (stream_count := len(container.streams.audio)):
            message = f"only {len(streams)} of its {stream_count} audio streams can be read, as {cause}"
            self._add_warning(f"{message}: export each speaker as one channel or one mono stream")
            self._skipped_streams_reason = f"the file is read in part: {message}"
        layouts = [self._choose_layout(stream) for stream in streams]
        self.speakers = self._assign_speakers(sum(layout.nb_channels for layout in layouts))
        speakers = iter(self.speakers)
        time_origin = (container.start_time or 0) / av.time_base
        return {
            stream.index: _AudioTrack(
                stream,
                layout,
                time_origin,
                self._conversation,
                [next(speakers) for _ in range(layout.nb_channels)],
                self._shared_roles,
            )
            for stream, layout in zip(streams, layouts, strict=True)
        }

    def _choose_video(self, container: InputContainer) -> VideoTrack | None:
        """The video stream is decoded only if it is known whose face it shows, and their role allows."""
        stream = find_video_stream(container)
        if stream is None or read_face_bundle() is None:
            return None
        face = (self._options.face or "").strip().lower()
        candidates = [speaker for speaker in self.speakers if not face or face in speaker]
        if len(candidates) == 1:
            is_allowed = allows_voice_and_face(candidates[0][1] or "unknown")
            return VideoTrack(stream, self._conversation, candidates[0]) if is_allowed else None
        if face:
            self._add_warning(
                f'--face "{face}" is not one of its {len(self.speakers)} channel(s): no face is read'
            )
        elif any(allows_voice_and_face(role or "unknown") for _, role in self.speakers):
            self._add_warning(
                "it has several speakers, so no face is read; say whose it is, as in --face channel-1"
            )
        return None

    def _choose_layout(self, stream: av.AudioStream) -> av.AudioLayout:
        """Downmix surround sound to mono, unless there is a role for each of its channels."""
        is_surround = any(channel.name == "LFE" for channel in stream.cctx.layout.channels)
        return (
            av.AudioLayout("mono")
            if is_surround and len(self._roles) != stream.cctx.channels
            else stream.cctx.layout
        )

    def _assign_speakers(self, channel_count: int) -> list[Speaker]:
        if channel_count > MAX_CHANNELS:
            raise self._input_file.create_error(f"has {channel_count} channels: keep at most {MAX_CHANNELS}")
        named_roles = {name.lower(): role for name, role in self._options.speaker_roles.items()}
        if channel_count == 1 and (self._roles or "channel-1" not in named_roles):
            self._shared_roles = find_shared_roles(self._roles)
        if self._shared_roles is not None and named_roles.keys() & {"speaker-1", "speaker-2"}:
            self._add_warning(
                "--role does not apply to speaker-1 and speaker-2: their words decide their roles"
            )
        if self._shared_roles:
            return [("channel-1", "unknown")]
        roles = dict(enumerate(self._roles))
        # Some people then share a channel, and an agent's voice would be read as a customer's.
        if len(roles) > channel_count:
            self._add_warning(
                f"{len(roles)} roles for {channel_count} channel(s), so every role is unknown; "
                "give one role per channel, or two for a mono recording"
            )
            roles = {}
        names = [f"channel-{index + 1}" for index in range(channel_count)]
        return [(name, named_roles.get(name, roles.get(index))) for index, name in enumerate(names)]

    def _add_warning(self, message: str) -> None:
        self.notices.append(message)
        _log.warning("%s: %s", self._input_file.label, message)

    def _decode_packets(
        self, container: InputContainer, tracks: dict[int, _AudioTrack], video: VideoTrack | None
    ) -> Iterator[_MediaChunk]:
        invalid_packet_count, is_complete, first_track = 0, True, next(iter(tracks.values()))
        streams = tuple(track.stream for track in (*tracks.values(), video) if track)
        packets: Iterator[av.Packet[Any]] = container.demux(streams)
        try:
            for packet in packets:
                if video and packet.stream is video.stream:
                    yield from video.decode_packet(packet, first_track.time_origin, first_track.chunker.end)
                    continue
                try:
                    frames = packet.decode()
                except av.FFmpegError:
                    invalid_packet_count += 1
                    continue
                for frame in frames:
                    yield from tracks[packet.stream_index].add_frame(frame)
        except av.FFmpegError:
            is_complete = False
        for track in tracks.values():
            yield from track.flush()
        if video and not video.decoded:
            self._add_warning("its video frames cannot be decoded, so no face is read; convert it to H.264")
        ends = {track.stream: track.chunker.end for track in tracks.values()}
        if truncation := find_truncation(self._input_file, container, ends):
            self._error = f"is truncated, {truncation}: copy or export it again"
        elif not is_complete or invalid_packet_count > (
            _MAX_INVALID_MP3_PACKET_COUNT if container.format.name == "mp3" else 0
        ):
            self._error = "is truncated or damaged, and some of its audio was lost: copy or export it again"


class _AudioTrack:
    """Resamples one audio stream's frames and chunks them at the container's timestamps."""

    def __init__(
        self,
        stream: av.AudioStream,
        layout: av.AudioLayout,
        time_origin: float,
        conversation: str,
        speakers: Sequence[Speaker],
        shared_roles: SharedRoles | None,
    ) -> None:
        self.stream, self._layout, self.time_origin, self.speakers = stream, layout, time_origin, speakers
        self._rate = min(max(stream.cctx.rate, _MIN_RATE_HZ), _MAX_RATE_HZ)
        self._frame_bytes = 2 * len(speakers)
        self.chunker = AudioChunker(conversation, speakers, self._rate, shared_roles)
        self._resampler: av.AudioResampler | None = None
        self._input_format: tuple[str, str, int] | None = None
        self._expected_time = 0.0

    def add_frame(self, frame: av.AudioFrame) -> list[AudioChunk]:
        chunks = []
        time_offset = 0.0 if frame.time is None else frame.time - self.time_origin - self._expected_time
        if _TIMESTAMP_TOLERANCE_SECONDS < time_offset < _MAX_GAP_SECONDS:
            self._expected_time += time_offset
            chunks += self._drain_resampler() + self.chunker.skip_to(self._expected_time)
        # concatenated recordings each have their own clock
        elif abs(time_offset) > _TIMESTAMP_TOLERANCE_SECONDS:
            self.time_origin += time_offset
        self._expected_time += frame.samples / frame.sample_rate

        input_format = (frame.format.name, frame.layout.name, frame.sample_rate)
        if self._resampler is None or input_format != self._input_format:
            chunks += self._drain_resampler()
            self._resampler, self._input_format = (
                av.AudioResampler("s16", self._layout, self._rate),
                input_format,
            )
        return chunks + self._chunk_frames(self._resampler.resample(frame))

    def flush(self) -> list[AudioChunk]:
        return self._drain_resampler() + self.chunker.flush()

    def _drain_resampler(self) -> list[AudioChunk]:
        resampler, self._resampler = self._resampler, None
        return self._chunk_frames(resampler.resample(None)) if resampler else []

    def _chunk_frames(self, frames: list[av.AudioFrame]) -> list[AudioChunk]:
        chunks = []
        for frame in frames:
            chunks += self.chunker.add_audio(memoryview(frame.planes[0])[: frame.samples * self._frame_bytes])
        return chunks


def _sort_by_time(chunks: Iterator[_MediaChunk]) -> Iterator[_MediaChunk]:
    heap: list[tuple[float, int, _MediaChunk]] = []
    for sequence_number, chunk in zip(count(), chunks):
        heapq.heappush(heap, (chunk.start, sequence_number, chunk))
        while heap[0][0] < chunk.start - _MAX_INTERLEAVE_SECONDS:
            yield heapq.heappop(heap)[-1]
    yield from (chunk for *_, chunk in sorted(heap))
