C     The entry points of a process's library. compilation.py writes the included lists.

C     Set the model's external parameters by name, and return its masses and widths.
      SUBROUTINE SET_PARAMETERS(NPARA,PARAM,VALUE,OUTPUTS)
      IMPLICIT NONE
      INTEGER NPARA
      CHARACTER*20 PARAM(*),VALUE(*)
      REAL*8 OUTPUTS(*)
      INCLUDE 'coupl.inc'
      INCLUDE 'input.inc'
      CALL SETPARAMLOG(.FALSE.)
      INCLUDE 'param_read.inc'
      CALL COUP()
      INCLUDE 'outputs.inc'
      END

C     SIZES holds the numbers of events, legs, helicities an event, and colour flows plus amplitudes.
      SUBROUTINE EVALUATE(INDEX,SIZES,P,ALPHA,TABLE,ROWS,SQUARED,PARTS)
      IMPLICIT NONE
      INTEGER INDEX,SIZES(4),TABLE(*),ROWS(*)
      REAL*8 P(*),ALPHA(*),SQUARED(*),PARTS(*)
      INCLUDE 'declarations.inc'
      SELECT CASE (INDEX)
      INCLUDE 'cases.inc'
      END SELECT
      CONTAINS

C     MATRIX writes VALUES through a common block, hence VOLATILE.
      SUBROUTINE EVALUATE_ONE(MATRIX,VALUES,DENOMINATOR,SIZES,P,ALPHA,TABLE,ROWS,SQUARED,PARTS)
      IMPLICIT NONE
      REAL*8, EXTERNAL :: MATRIX
      INTEGER SIZES(4),TABLE(SIZES(2),0:*),ROWS(SIZES(3),*),SIGNS(SIZES(2)),EVENT,K
      COMPLEX*16, VOLATILE :: VALUES(SIZES(4))
      REAL*8 DENOMINATOR,P(4,SIZES(2),*),ALPHA(*),SQUARED(SIZES(3),*),PARTS(SIZES(4),*)
      INCLUDE 'coupl.inc'
      SIGNS=1
      DO EVENT=1,SIZES(1)
        G=SQRT(16*ATAN(1D0)*ALPHA(EVENT))
        CALL UPDATE_AS_PARAM()
        PARTS(:,EVENT)=0
        DO K=1,SIZES(3)
          SQUARED(K,EVENT)=MATRIX(P(1,1,EVENT),TABLE(1,ROWS(K,EVENT)),SIGNS)/DENOMINATOR
          PARTS(:,EVENT)=PARTS(:,EVENT)+DBLE(VALUES)**2+DIMAG(VALUES)**2
        ENDDO
      ENDDO
      END SUBROUTINE
      END
