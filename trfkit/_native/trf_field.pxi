# The part of trf.pyx that trains, samples and normalises a field.


cdef class Pieces:
    cdef trf_pieces c
    cdef object arrays

    def __init__(self, columns, word_starts, smoothings):
        self.arrays = columns, word_starts
        self.c.positions, self.c.words = columns.shape[1], len(word_starts) - 1
        self.c.columns = integers(columns, (TRF_PIECE_ORDER, word_starts[self.c.words]))
        self.c.word_starts, self.c.smoothings = integers(word_starts), smoothings


cdef class Reweighing:
    """Carries a Python function into a particle set, and its exception out."""

    cdef object function, error
    cdef Py_ssize_t count


cdef int reweigh(void *context, const int32_t *words, size_t stride, int32_t length,
                 double *log_factors) noexcept with gil:
    cdef Reweighing self = <Reweighing>context
    cdef Py_ssize_t i
    cdef int32_t *out
    try:
        rows = np.empty((self.count, length), np.int32)
        out = integers(rows)
        for i in range(self.count):
            memcpy(out + i * length, words + i * stride, length * sizeof(int32_t))
        factors = self.function(rows)
        if factors is not None:
            memcpy(log_factors, address(factors, np.float64, (self.count,)), factors.nbytes)
    except BaseException as error:
        self.error = error
    return self.error is not None


cdef class Conditionals:
    cdef trf_conditionals c
    cdef object arrays

    def __init__(self, KeyIndex index not None, starts, completions, levels):
        self.arrays = index, starts, completions, levels
        self.c.index, self.c.starts = index.index, integers(starts, (len(index) + 1,))
        self.c.completions = <trf_completion *>integers(completions, (starts[len(index)], 2))
        self.c.levels = <uint8_t *>address(levels, np.bool_)


cdef class FieldKernels:
    cdef trf_field c
    cdef LayoutKernels layout
    cdef object arrays
    cdef tuple features, potentials

    def __init__(self, LayoutKernels layout not None, KeyIndex contexts not None, group_starts,
                 group_classes, word_starts, words, weights, proposal, potentials):
        self.potentials, self.c.potentials = tuple(potentials), bound(potentials, layout)
        self.layout, self.c.layout, self.c.contexts = layout, layout.c, contexts.index
        self.arrays = contexts, group_starts, group_classes, word_starts, words, weights, proposal
        self.c.first_group, self.c.first_word = len(contexts), len(contexts) + len(group_classes)
        self.features = (self.c.first_word + len(words),)
        self.c.group_starts = integers(group_starts, (len(contexts) + 1,))
        self.c.group_classes = <uint16_t *>address(group_classes, np.uint16)
        self.c.word_starts = integers(word_starts, (len(group_classes) + 1,))
        self.c.words, self.c.weights = integers(words), floats(weights, self.features)
        if proposal is not None:
            self.c.proposal = floats(proposal, group_classes.shape)

    def is_sound(self):
        return trf_field_is_sound(&self.c, self.features[0])

    def list_features(self, const int32_t[::1] stream):
        cdef size_t count = self.layout.positions(stream)
        features = np.empty(3 * self.c.layout.placement_count * count, np.int32)
        offsets = np.zeros(count + 1, np.int64)
        cdef int32_t *out = integers(features)
        cdef int64_t[::1] ends = offsets
        cdef trf_simd level = simd_level()
        with nogil:
            trf_field_list(level, &self.c, &stream[0], count, out, &ends[0] + 1)
        return features[: offsets[count]], offsets

    def score(self, const int32_t[::1] stream):
        cdef size_t count = self.layout.positions(stream)
        scores = np.empty(count, np.float32)
        cdef float *out = floats(scores)
        cdef trf_simd level = simd_level()
        with nogil:
            trf_field_score(level, &self.c, &stream[0], count, out)
        return scores

    def fit(self, const int32_t[::1] stream, seed, done, rate, decays, squares, descents,
            int threads):
        cdef trf_fitting f
        require(self.c.proposal != NULL and len(descents) == len(self.potentials))
        f.rate, f.seed, f.done, f.loss = rate, seed, done, 0
        f.decays = floats(decays, (self.c.first_word,))
        f.squares = floats(squares, self.features)
        for k, potential in enumerate(self.potentials):
            f.descents[k].rate, f.descents[k].dropout, sums = descents[k]
            f.descents[k].squares = floats(sums, ((<PotentialKernels>potential).squares,))
        cdef size_t count = self.layout.positions(stream)
        cdef trf_simd level = simd_level()
        cdef trf_status status
        with nogil:
            status = trf_local_fit(level, &self.c, &f, &stream[0], count, threads)
        check(status)
        return f.loss

    def smoothed_loss(self, const int32_t[::1] stream, bands, changes):
        cdef size_t count = self.layout.positions(stream)
        cdef trf_smoothing s
        require(self.c.proposal != NULL and changes.ndim == 5)
        s.band_count, s.loss, slopes = changes.shape[2], 0, np.zeros_like(changes)
        s.bands = <uint8_t *>address(bands, np.uint8, self.features)
        s.changes = <trf_change *>floats(changes, (len(changes), 2, s.band_count, s.band_count, 2))
        s.slopes = <trf_change *>floats(slopes)
        cdef trf_simd level = simd_level()
        cdef trf_status status
        with nogil:
            status = trf_smoothing_evaluate(level, &self.c, &s, &stream[0], count)
        check(status)
        return s.loss, slopes

    def log_norms(self, const int32_t[:, ::1] windows):
        cdef size_t count = self.layout.count_windows(windows)
        log_norms, log_q = np.empty((count, 2), np.float32), np.empty(count, np.float32)
        cdef float *norms = floats(log_norms)
        cdef float *out = floats(log_q)
        cdef trf_simd level = simd_level()
        cdef trf_status status
        with nogil:
            status = trf_local_norms(level, &self.c, &windows[0, 0] if count else NULL, count, norms, out)
        check(status)
        return log_norms, log_q

    def score_next(self, const int32_t[:, ::1] windows):
        cdef size_t count = self.layout.count_windows(windows)
        scores = np.empty((count, self.c.layout.words), np.float32)
        cdef float *out = floats(scores)
        cdef trf_simd level = simd_level()
        cdef trf_status status
        with nogil:
            status = trf_field_score_next(level, &self.c, &windows[0, 0], count, out)
        check(status)
        return scores

    def regress(self, const int32_t[:, ::1] windows, log_norms, *, variances, noise,
                least_variance, potential_rate):
        cdef size_t count = self.layout.count_windows(windows)
        cdef const float *norms = floats(log_norms, (count, 2))
        cdef trf_regression f
        f.variances = floats(variances, (self.c.first_word,))
        f.noise, f.least_variance, f.potential_rate = noise, least_variance, potential_rate
        f.squares = [0, 0]
        cdef trf_simd level = simd_level()
        with nogil:
            trf_local_regress(level, &self.c, &f, &windows[0, 0], norms, count)
        return np.array(f.squares)

    def solve(self, const int32_t[::1] contexts, const int32_t[:, ::1] histories):
        cdef size_t count = len(contexts)
        cdef int size = histories.shape[1]
        require(self.c.proposal != NULL and not self.potentials)
        require(count == <size_t>len(histories) and 0 < size <= TRF_MAX_SLOTS)
        if not count:
            return
        cdef trf_simd level = simd_level()
        cdef trf_status status
        with nogil:
            status = trf_local_solve(level, &self.c, &contexts[0], &histories[0, 0], size, count)
        check(status)

    def grow(self, int count, int longest, seed, function, power, tempering, first_words,
             as_if_drawn, record, look_ahead):
        require(count > 0 and longest >= 0)
        if first_words is not None:
            require(first_words.ndim == 2 and len(first_words) == count and 0 <= first_words.min())
            require(first_words.max() < self.c.layout.words - 1)
        cdef Reweighing hook = Reweighing()
        hook.function, hook.count = function, count
        steps = count * longest if record else 0
        log_z, picks = np.empty(longest + 1), np.zeros((longest + 1, longest), np.int32)
        windows = np.empty((steps, self.c.layout.reach + 1), np.int32)
        log_norms = np.empty((steps, 2), np.float32)
        cdef trf_particles p
        p.count, p.longest, p.power, p.tempering, p.rng = count, longest, power, tempering, seed
        p.log_z, p.picks = <double *>address(log_z, np.float64), integers(picks)
        p.first_words = NULL if first_words is None else integers(first_words)
        p.look_ahead = NULL if look_ahead is None else floats(look_ahead, self.features)
        p.given = 0 if first_words is None else first_words.shape[1]
        p.as_if_drawn, p.reweigh, p.context = as_if_drawn, reweigh, <void *>hook
        p.windows, p.log_norms = integers(windows) if record else NULL, floats(log_norms)
        cdef trf_simd level = simd_level()
        cdef trf_status status
        with nogil:
            status = trf_particles_run(level, &self.c, &p)
        check(status)
        if hook.error is not None:
            raise hook.error
        return log_z, picks, windows, log_norms

    cdef int32_t *sentences(self, sentences) except? NULL:
        """Each row is the end symbol, at least one word, and end symbols."""
        end = self.c.layout.words - 1
        require(sentences.ndim == 2 and sentences.shape[1] > 2 and (sentences[:, 1] != end).all())
        require((sentences[:, :: sentences.shape[1] - 1] == end).all())
        return integers(sentences)

    def move(self, Conditionals conditionals, Pieces pieces, sentences, const double[::1] log_prior,
             frequencies, int paths, int span, seed, first, int threads):
        cdef trf_chains chains
        chains.sentences, chains.count = self.sentences(sentences), len(sentences)
        chains.longest, chains.log_prior = len(log_prior) - 1, &log_prior[0]
        chains.frequencies, chains.seed, chains.first = frequencies, seed, first
        chains.pieces, chains.paths, chains.span = NULL if pieces is None else &pieces.c, paths, span
        require(sentences.shape[1] == chains.longest + 2 and paths > 0 and 0 < span <= TRF_MAX_PIECE)
        require(conditionals is not None or not any(frequencies[:TRF_SPLICE]))
        require(not frequencies[TRF_SPLICE] or pieces and pieces.c.words == self.c.layout.words)
        tallies = np.zeros((len(sentences), 2, TRF_MOVES), np.int64)
        chains.tallies = <int64_t *>address(tallies, np.int64)
        cdef const trf_conditionals *index = NULL if conditionals is None else &conditionals.c
        cdef trf_simd level = simd_level()
        cdef trf_status status
        with nogil:
            status = trf_chains_run(level, &self.c, index, &chains, threads)
        check(status)
        return tallies.sum(axis=0)

    def ascend(self, sentences, importances, *, gain, scales, pulls, decays, int slice, int slices,
               averages, share, int threads):
        cdef trf_joint_step step
        require(0 <= slice < slices)
        step.sentences, (step.count, step.width) = self.sentences(sentences), sentences.shape
        step.importances = <double *>address(importances, np.float64, (step.count,))
        step.gain, step.share, step.slice, step.slices = gain, share, slice, slices
        step.features, step.scales = self.features[0], floats(scales, self.features)
        step.pulls, step.decays = floats(pulls, self.features), floats(decays, self.features)
        step.averages = NULL if averages is None else floats(averages, self.features)
        cdef trf_simd level = simd_level()
        cdef trf_status status
        with nogil:
            status = trf_joint_ascend(level, &self.c, &step, threads)
        check(status)

    def anneal(self, Conditionals conditionals not None, class_base, word_base, sentence,
               int done, int until, int steps, seed):
        require(0 <= done < until <= steps)
        cdef trf_annealing run
        run.sentence, run.length = self.sentences(sentence[None]), len(sentence) - 2
        run.done, run.until, run.steps, run.rng, run.log_weight = done, until, steps, seed, 0
        run.class_base = floats(class_base, (self.c.layout.classes,))
        run.word_base = floats(word_base, (self.c.layout.words,))
        cdef trf_simd level = simd_level()
        cdef trf_status status
        with nogil:
            status = trf_chains_anneal(level, &self.c, &conditionals.c, &run)
        check(status)
        return run.log_weight, run.rng
