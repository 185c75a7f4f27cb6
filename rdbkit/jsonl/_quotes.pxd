# JSON inside a string has a quote in every few bytes. One shuffle puts the backslashes into eight of them.

from libc.stdint cimport uint8_t


cdef extern from * nogil:
    """
    #if defined(__x86_64__)
    #include <tmmintrin.h>
    #define rdbkit_can_shuffle() __builtin_cpu_supports("ssse3")

    __attribute__((target("ssse3"))) static size_t rdbkit_escape_quotes(
        uint8_t** out, const uint8_t* data, size_t size, const uint8_t* orders, const uint8_t* sizes
    ) {
        const __m128i backslash = _mm_set1_epi8(0x5C), quote = _mm_set1_epi8(0x22), one = _mm_set1_epi8(1);
        uint8_t* at = *out;
        size_t done = 0;
        for (; size - done >= 8; done += 8) {
            __m128i text = _mm_loadl_epi64((const __m128i*)(data + done));
            if (_mm_movemask_epi8(_mm_cmplt_epi8(_mm_add_epi8(text, one), _mm_set1_epi8(0x21))) & 0xFF)
                break;
            int marks = _mm_movemask_epi8(
                _mm_or_si128(_mm_cmpeq_epi8(text, quote), _mm_cmpeq_epi8(text, backslash))
            );
            __m128i order = _mm_loadu_si128((const __m128i*)(orders + 16 * marks));
            _mm_storeu_si128((__m128i*)at, _mm_shuffle_epi8(_mm_unpacklo_epi64(text, backslash), order));
            at += sizes[marks];
        }
        *out = at;
        return done;
    }
    #else
    #define rdbkit_can_shuffle() 0
    #define rdbkit_escape_quotes(out, data, size, orders, sizes) 0
    #endif
    """
    bint can_shuffle "rdbkit_can_shuffle"() noexcept
    # This stops before any eight bytes that are not all printable ASCII, and returns how many it has read.
    size_t escape_quotes "rdbkit_escape_quotes"(
        uint8_t** out, const uint8_t* data, size_t size, const uint8_t* orders, const uint8_t* sizes
    ) noexcept
