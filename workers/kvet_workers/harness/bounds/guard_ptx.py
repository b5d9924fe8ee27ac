"""The subroutine that checks one lane of an access, and logs it if it is bad.

Written in Triton, the check would make a kernel take about three times as long to compile, and
each look-up's own layout and pipeline stages could use up its shared memory.
"""

from kvet_workers.harness.bounds import guard_table as table
from kvet_workers.harness.bounds import model

NAME = "kvet_admit"

# It answers whether `width` bytes at a tagged address lie in their argument. The site of a lane
# that is masked off is 0.
SUBROUTINE = f"""
.func (.param .b32 result) {NAME}(
    .param .b64 its_tagged, .param .b64 its_site, .param .b64 its_table, .param .b64 its_place,
    .param .b32 its_width
) {{
    .reg .b64 tagged, site, words, place, width, tag, at, word, offset, start, size, owned, shift;
    .reg .b32 bits, answer;
    .reg .pred is_on, is_inside, has_gaps, leaves, is_logged;
    ld.param.b64 tagged, [its_tagged];
    ld.param.b64 site, [its_site];
    ld.param.b64 words, [its_table];
    ld.param.b64 place, [its_place];
    ld.param.b32 bits, [its_width];
    cvt.u64.u32 width, bits;

    bfe.u64 tag, tagged, {model.TAG_SHIFT}, 7;
    mad.lo.u64 at, tag, 32, words;
    ld.global.nc.v2.u64 {{start, size}}, [at + {8 * table.EXTENTS}];
    ld.global.nc.v2.u64 {{owned, shift}}, [at + {8 * table.EXTENTS + 16}];
    and.b64 offset, tagged, {model.ADDRESS_BITS};
    sub.s64 offset, offset, start;
    sub.s64 size, size, width;
    setp.ne.u64 is_on, site, 0;
    setp.ge.and.s64 is_inside, offset, 0, is_on;
    setp.le.and.s64 is_inside, offset, size, is_inside;
    setp.ne.and.u64 has_gaps, owned, 0, is_inside;
    cvt.u32.u64 bits, shift;
    shr.u64 offset, offset, bits;
    add.u64 owned, owned, offset;
    selp.u32 answer, 1, 0, is_inside;
    @has_gaps ld.global.nc.u8 answer, [owned];

    setp.ne.u32 is_inside, answer, 0;
    setp.ne.and.u64 leaves, tag, 0, is_inside;
    or.pred leaves, leaves, !is_on;
    @leaves bra done;
    rem.u64 at, site, {table.SITE_SLOTS};
    mad.lo.u64 at, at, 8, words;
    @is_inside st.global.u64 [at + {8 * table.UNFOLLOWED}], site;
    @is_inside bra done;

    ld.global.nc.u64 word, [at + {8 * table.DROPPED}];
    setp.eq.u64 leaves, word, site;
    ld.global.nc.u64 word, [words + {8 * table.FIRST_PLACE}];
    add.u64 place, place, word;
    ld.relaxed.gpu.global.u64 word, [words + {8 * table.LOWEST_PLACE}];
    setp.gt.or.u64 leaves, place, word, leaves;
    @leaves bra done;
    rem.u64 at, place, {table.LOG_ENTRIES};
    mad.lo.u64 at, at, 16, words;
    atom.global.cas.b64 word, [at + {8 * table.LOG}], 0, site;
    setp.eq.u64 is_logged, word, 0;
    setp.eq.or.u64 is_logged, word, site, is_logged;
    not.b64 tagged, tagged;
    @is_logged red.global.max.u64 [at + {8 * table.LOG + 8}], tagged;
    red.global.min.u64 [words + {8 * table.LOWEST_PLACE}], place;
done:
    st.param.b32 [result], answer;
    ret;
}}
"""

CONSTRAINTS = "=r,l,l,l,l,r"
CALL = f"""{{
    .param .b64 tagged, site, words, place;
    .param .b32 width, result;
    st.param.b64 [tagged], $1;
    st.param.b64 [site], $2;
    st.param.b64 [words], $3;
    st.param.b64 [place], $4;
    st.param.b32 [width], $5;
    call.uni (result), {NAME}, (tagged, site, words, place, width);
    ld.param.b32 $0, [result];
}}"""
